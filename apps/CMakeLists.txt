temper_library(apps
  SOURCES commands/check_device.cpp commands/commands.cpp commands/device_trial.cpp
          commands/evaluate.cpp commands/listing.cpp commands/train.cpp
          process/grid.cpp process/program.cpp process/sweep.cpp process/terminal.cpp
  USES Temper::engine)
target_link_libraries(temper_apps PRIVATE $<BUILD_INTERFACE:CLI11::CLI11>)

temper_program(train-robust SOURCES train_robust.cpp USES Temper::apps)
temper_program(eval-robust SOURCES eval_robust.cpp USES Temper::apps)
