find_package(Eigen3 3.4 REQUIRED NO_MODULE)

shale_layer(kernels
  SOURCES arithmetic.cpp devices.cpp gemm.cpp cpu/gemm.cpp cpu/tasks.cpp
  USES runtime
  LIBRARIES Eigen3::Eigen OpenMP::OpenMP_CXX oneDNN ${CMAKE_DL_LIBS})
# Eigen's fast square root is inexact and flushes small moments to zero.
set_source_files_properties(cpu/gemm.cpp cpu/tasks.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-march=${SHALE_ARCH};-fno-math-errno;-fno-trapping-math" COMPILE_DEFINITIONS EIGEN_FAST_MATH=0)
set_source_files_properties(devices.cpp PROPERTIES COMPILE_DEFINITIONS SHALE_WITH_CUDA=$<TARGET_EXISTS:shale_cuda>)
