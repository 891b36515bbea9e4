shale_layer(engine
  SOURCES console.cpp datasets.cpp doctor.cpp evaluation.cpp export.cpp freezing.cpp hardware.cpp job.cpp learner.cpp
          loading.cpp metrics.cpp model_source.cpp model_writer.cpp optimizers.cpp options.cpp run_folder.cpp
          run_identity.cpp show_data.cpp stop_requests.cpp stored_weights.cpp text_output.cpp trainer.cpp
          checkpoint/folders.cpp checkpoint/manifest.cpp checkpoint/part_writer.cpp checkpoint/reader.cpp
          checkpoint/saver.cpp
          generate/commands.cpp generate/generator.cpp generate/samples.cpp generate/sampling.cpp generate/speaker.cpp
          lora/apply.cpp lora/merge.cpp lora/settings.cpp
          plan/check.cpp plan/planner.cpp plan/report.cpp plan/sample_pass.cpp plan/search.cpp
  USES models parallel
  LIBRARIES OpenMP::OpenMP_CXX)
