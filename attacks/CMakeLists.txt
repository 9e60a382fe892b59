temper_library(attacks
  SOURCES apgd.cpp attack.cpp autoattack.cpp fab.cpp fgsm.cpp inspection.cpp memo.cpp
          missing_gradient.cpp objective.cpp pgd.cpp pool.cpp
          pooled_attack.cpp square.cpp threat.cpp victim.cpp
  USES Temper::nn)
