set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

shale_layer(runtime
  SOURCES dtype.cpp mpi/world.cpp
  LIBRARIES MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_link_libraries(shale_runtime PUBLIC fmt::fmt Threads::Threads)
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=${SHALE_ARCH}")
