shale_layer(parallel
  SOURCES gradient_shard.cpp mesh.cpp shard_layout.cpp sharded_model.cpp weight_shard.cpp
          tables/id_groups.cpp tables/mailbox.cpp tables/picks.cpp tables/placement.cpp tables/sharded_tables.cpp
          tables/sparse_gradient.cpp tables/table_exchange.cpp
  USES nn optim)
