shale_test(learner SOURCES learner_test.cpp LIBRARIES shale_engine RANKS 1 3 4)
