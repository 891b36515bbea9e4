if(CPACK_SHALE_ARCH STREQUAL native)
  message(FATAL_ERROR "This build is for this processor alone, and its package could crash on another. Configure with "
                      "-DSHALE_ARCH=x86-64-v3, or with the oldest processor that will run it.")
endif()
