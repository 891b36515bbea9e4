shale_layer(engine
  SOURCES console.cpp datasets.cpp doctor.cpp export.cpp hardware.cpp learner.cpp loading.cpp model_source.cpp
          run_folder.cpp show_data.cpp trainer.cpp
  USES models parallel
  LIBRARIES OpenMP::OpenMP_CXX)
