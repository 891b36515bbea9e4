shale_layer(optim
  SOURCES adamw.cpp optimizer.cpp schedule.cpp
  USES io)
