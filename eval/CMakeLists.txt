temper_library(eval
  SOURCES accuracy.cpp certifier.cpp diagnosis.cpp evaluation.cpp gate.cpp identity.cpp job.cpp
          plan.cpp report.cpp smoothing.cpp summary.cpp triage.cpp
  USES Temper::attacks Temper::data Temper::dist)
