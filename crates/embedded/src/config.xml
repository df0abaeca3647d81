<!-- meterbook regenerates this file at every start of the engine. -->
<clickhouse>
    <listen_host>127.0.0.1</listen_host>
    <!-- Port 0 makes the kernel assign a free port, which avoids a race between choosing and binding one. -->
    <http_port>0</http_port>
    <!-- The listener cannot have a password. As this is its only rule, it rejects requests without the secret. -->
    <http_handlers>
        <rule>
            <headers><{secret_header}>{secret}</{secret_header}></headers>
            <handler><type>dynamic_query_handler</type></handler>
        </rule>
    </http_handlers>
    <!-- Longer than the client's idle timeout of 2 s, so the client never reuses a closed connection. -->
    <keep_alive_timeout>10</keep_alive_timeout>
    <!-- Inserts and merges are rejected before the disk is completely full, so that queries still succeed. -->
    <keep_free_space_bytes>134217728</keep_free_space_bytes>
    <timezone>UTC</timezone>
    <backups><allowed_path>{backups_path}</allowed_path></backups>
    <logger><log>{log_path}</log><size>10M</size><count>1</count><console>0</console></logger>

    <!-- If this is 0, the limit is the ratio below times the lesser of the machine's and the cgroup's memory. -->
    <max_server_memory_usage>{max_memory_bytes}</max_server_memory_usage>
    <max_server_memory_usage_to_ram_ratio>{max_memory_ratio}</max_server_memory_usage_to_ram_ratio>
    <!-- The cgroup's usage includes other processes, and would count against the engine's limit. -->
    <memory_worker_use_cgroup>0</memory_worker_use_cgroup>
    <cache_size_to_ram_max_ratio>0.05</cache_size_to_ram_max_ratio>
    <mark_cache_size>{cache_bytes}</mark_cache_size>
    <primary_index_cache_size>{cache_bytes}</primary_index_cache_size>
    <index_mark_cache_size>{small_cache_bytes}</index_mark_cache_size>
    <query_condition_cache_size>{small_cache_bytes}</query_condition_cache_size>
    <uncompressed_cache_size>0</uncompressed_cache_size>
    <index_uncompressed_cache_size>0</index_uncompressed_cache_size>

    <!-- Half of the cores, which leaves the rest to inserts and queries. Merges are interleaved on a thread, so a long
         merge does not block the small merges that keep the part count stable. -->
    <background_pool_size>{merge_thread_count}</background_pool_size>
    <background_merges_mutations_concurrency_ratio>{merges_per_thread}</background_merges_mutations_concurrency_ratio>
    <background_schedule_pool_size>32</background_schedule_pool_size>
</clickhouse>
