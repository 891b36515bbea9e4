# adamw_test.cpp runs on every device, from tests/kernels.
shale_test(schedule SOURCES schedule_test.cpp LIBRARIES shale_optim)
