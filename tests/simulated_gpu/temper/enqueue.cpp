#include <temper/kernels/cuda/enqueue.cu>
