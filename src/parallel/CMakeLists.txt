shale_layer(parallel
  SOURCES gradient_shard.cpp mesh.cpp shard_layout.cpp sharded_model.cpp weight_shard.cpp
  USES nn optim)
