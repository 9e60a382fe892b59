temper_library(train
  SOURCES alarms.cpp average.cpp captured_step.cpp checkpoint.cpp defense_state.cpp history.cpp
          metric_accumulator.cpp optimizer.cpp planning.cpp recipe.cpp recipe_text.cpp schedule.cpp
          schedule_state.cpp splits.cpp train_step.cpp trainer.cpp validator.cpp
  USES Temper::eval Temper::defenses)
