/* A stand-in for HIP's runtime library, with the entry points that Triton's AMD driver asks for.
 *
 * It runs nothing. It refuses what a real card would refuse: a code object that is not an AMD GPU's
 * or is for another architecture, a block that is too large, and too much shared memory. */

#define __HIP_PLATFORM_AMD__
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <string.h>

enum { MOST_THREADS = 1024, SHARED_BYTES = 65536, REGISTERS = 64, MACHINE_BITS = 0xff };

static hipDeviceProp_t card;
static int elf_machine, runtime_version;

void stand_in_for(const char *arch, int machine, int warp_size, int processors, int version) {
  strncpy(card.gcnArchName, arch, sizeof card.gcnArchName - 1);
  card.warpSize = warp_size;
  card.multiProcessorCount = processors;
  card.sharedMemPerBlock = SHARED_BYTES;
  card.regsPerBlock = REGISTERS * MOST_THREADS;
  card.maxThreadsPerMultiProcessor = 2 * MOST_THREADS;
  elf_machine = machine;
  runtime_version = version;
}

hipError_t hipRuntimeGetVersion(int *version) {
  *version = runtime_version;
  return hipSuccess;
}

hipError_t hipDriverGetVersion(int *version) { return hipRuntimeGetVersion(version); }

static hipError_t get_properties(hipDeviceProp_t *properties, int device) {
  *properties = card;
  return hipSuccess;
}

static hipError_t load_module(const void **module, const Elf64_Ehdr *image) {
  if (memcmp(image->e_ident, ELFMAG, SELFMAG) || image->e_machine != EM_AMDGPU)
    return hipErrorInvalidImage;
  *module = &card;
  return (image->e_flags & MACHINE_BITS) == elf_machine ? hipSuccess : hipErrorNoBinaryForGpu;
}

static hipError_t get_function(const void **function, const void *module) {
  *function = module;
  return hipSuccess;
}

static hipError_t get_function_attribute(int *value, hipFunction_attribute attribute) {
  *value = 0;
  if (attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = MOST_THREADS;
  if (attribute == HIP_FUNC_ATTRIBUTE_NUM_REGS) *value = REGISTERS;
  return hipSuccess;
}

static hipError_t get_pointer_attribute(void **value, hipPointer_attribute attribute, void *data) {
  *value = data;
  return hipSuccess;
}

static hipError_t launch(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                         unsigned threads, unsigned block_y, unsigned block_z, unsigned shared) {
  int fits = threads <= MOST_THREADS && shared <= SHARED_BYTES;
  return fits && (uint64_t)grid_x * threads <= UINT32_MAX ? hipSuccess : hipErrorInvalidValue;
}

static const char *describe_error(hipError_t error) {
  return error == hipErrorInvalidValue ? "invalid argument" : "no code object for this device";
}

static hipError_t succeed(void) { return hipSuccess; }

hipError_t hipGetProcAddress(const char *name, void **function, int version, uint64_t flags,
                             hipDriverProcAddressQueryResult *status) {
  const struct { const char *prefix; void *function; } known[] = {
      {"hipGetDeviceProperties", get_properties},
      {"hipModuleLoadData", load_module},
      {"hipModuleGetFunction", get_function},
      {"hipFuncGetAttribute", get_function_attribute},
      {"hipPointerGetAttribute", get_pointer_attribute},
      {"hipModuleLaunchKernel", launch},
      {"hipGetErrorString", describe_error},
      {"", succeed},
  };
  int index = 0;
  while (strncmp(name, known[index].prefix, strlen(known[index].prefix))) index++;
  *function = known[index].function;
  return hipSuccess;
}
