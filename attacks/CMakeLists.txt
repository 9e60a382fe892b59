temper_library(attacks
  SOURCES apgd.cpp apgd_l1.cpp attack.cpp attacked_model.cpp autoattack.cpp carlini_wagner.cpp
          cascade.cpp ddn.cpp fab.cpp fgsm.cpp fmn.cpp inspection.cpp memo.cpp minimum_margin.cpp
          minimum_norm.cpp missing_gradient.cpp objective.cpp pgd.cpp rays.cpp sample_results.cpp
          scheduler.cpp shrinking.cpp sigma_zero.cpp smoothing.cpp square.cpp threat.cpp
          training_apgd.cpp triage_round.cpp
          norms/l0.cpp norms/l1.cpp norms/l2.cpp norms/linf.cpp norms/norm_ball.cpp norms/sparse.cpp
  USES Temper::nn)
