<!-- ClickHouse's system log tables exceed a small database's size within days. Only query_log is kept, for 7 days. -->
<clickhouse>
    <logger><level>warning</level></logger>
    <query_log><ttl>event_date + INTERVAL 7 DAY DELETE</ttl></query_log>
    <asynchronous_insert_log remove="remove"/>
    <asynchronous_metric_log remove="remove"/>
    <background_schedule_pool_log remove="remove"/>
    <error_log remove="remove"/>
    <metric_log remove="remove"/>
    <opentelemetry_span_log remove="remove"/>
    <part_log remove="remove"/>
    <processors_profile_log remove="remove"/>
    <query_metric_log remove="remove"/>
    <query_thread_log remove="remove"/>
    <query_views_log remove="remove"/>
    <text_log remove="remove"/>
    <trace_log remove="remove"/>
    <!-- Kafka and meterbook share the machine. -->
    <max_server_memory_usage_to_ram_ratio>0.5</max_server_memory_usage_to_ram_ratio>
</clickhouse>
