#include <cuda_runtime.h>
#include <cupti.h>

static void count(void* calls, CUpti_CallbackDomain, CUpti_CallbackId, const void*) { ++*static_cast<int*>(calls); }

int main() {
  int calls = 0;
  CUpti_SubscriberHandle subscriber;
  const bool failed = cuptiSubscribe(&subscriber, count, &calls) ||
                      cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API) || cudaFree(nullptr);
  // Once on the way in, and once on the way out.
  return failed || calls != 2;
}
