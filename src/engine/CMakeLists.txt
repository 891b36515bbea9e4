shale_layer(engine
  SOURCES checkpoint/folders.cpp checkpoint/manifest.cpp checkpoint/part_writer.cpp checkpoint/reader.cpp
          checkpoint/saver.cpp evaluation.cpp job.cpp metrics.cpp run_identity.cpp stop_requests.cpp
          console.cpp datasets.cpp doctor.cpp export.cpp hardware.cpp learner.cpp loading.cpp model_source.cpp
          run_folder.cpp show_data.cpp trainer.cpp
  USES models parallel
  LIBRARIES OpenMP::OpenMP_CXX)
