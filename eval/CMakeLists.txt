temper_library(eval
  SOURCES accuracy.cpp diagnosis.cpp evaluation.cpp gate.cpp identity.cpp job.cpp plan.cpp report.cpp
          summary.cpp
  USES Temper::attacks Temper::data Temper::dist)
