temper_library(defenses
  SOURCES awp.cpp consistency.cpp defense.cpp fast_fgsm.cpp free_at.cpp gaussian_noise.cpp mart.cpp
          n_fgsm.cpp nuat.cpp pgd_at.cpp smooth_adv.cpp standard.cpp trades.cpp
  USES Temper::attacks)
