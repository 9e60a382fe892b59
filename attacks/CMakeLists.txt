temper_library(attacks
  SOURCES attack.cpp fgsm.cpp objective.cpp pgd.cpp threat.cpp victim.cpp
  USES Temper::nn)
