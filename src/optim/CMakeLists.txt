shale_layer(optim
  SOURCES adamw.cpp schedule.cpp
  USES io)
