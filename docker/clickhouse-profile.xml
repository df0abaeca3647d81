<!-- The default http_send_timeout aborts an export if the client stalls for 30 s. Only the default profile can set it. -->
<clickhouse>
    <profiles><default><http_send_timeout>900</http_send_timeout></default></profiles>
</clickhouse>
