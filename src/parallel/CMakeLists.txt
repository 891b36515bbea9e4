shale_layer(parallel
  SOURCES shard_layout.cpp sharded_model.cpp sharded_unit.cpp
  USES nn optim)
