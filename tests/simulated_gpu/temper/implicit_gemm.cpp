#include <temper/kernels/hopper/implicit_gemm.cu>
