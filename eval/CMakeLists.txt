temper_library(eval
  SOURCES accuracy.cpp corruptions.cpp diagnosis.cpp evaluation.cpp plan.cpp summary.cpp
  USES Temper::attacks Temper::data Temper::dist)
