temper_library(eval
  SOURCES accuracy.cpp diagnosis.cpp evaluation.cpp gate.cpp judgement.cpp ledger.cpp
          output_folder.cpp plan.cpp report.cpp samples.cpp subject.cpp summary.cpp
  USES Temper::attacks Temper::data Temper::cli $<TARGET_NAME_IF_EXISTS:tomlplusplus::tomlplusplus>)
temper_program(eval-robust SOURCES arguments.cpp main.cpp USES Temper::eval CLI11::CLI11)
