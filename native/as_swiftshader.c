/* Lavapipe under SwiftShader's name. Chromium takes a software adapter only from the libvk_swiftshader.so beside its
 * executable, and only if that reports SwiftShader's ids. chromium_gpu_process.py puts this library there.
 * It needs no Vulkan header, so that any C compiler can build it. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SWIFTSHADER_VENDOR 0x1AE0
#define SWIFTSHADER_DEVICE 0xC0DE

/* The beginnings of VkPhysicalDeviceProperties and VkPhysicalDeviceProperties2. */
struct properties {
  uint32_t api_version, driver_version, vendor, device;
};
struct properties2 {
  uint32_t type;
  void *next;
  struct properties properties;
};

static void *(*lavapipe_lookup)(void *instance, const char *name);
static void (*lavapipe_properties)(void *device, struct properties *);
static void (*lavapipe_properties2)(void *device, struct properties2 *);

static void rename_device(struct properties *found) {
  found->vendor = SWIFTSHADER_VENDOR;
  found->device = SWIFTSHADER_DEVICE;
}

static void get_properties(void *device, struct properties *found) {
  lavapipe_properties(device, found);
  rename_device(found);
}

static void get_properties2(void *device, struct properties2 *found) {
  lavapipe_properties2(device, found);
  rename_device(&found->properties);
}

/* Also for a process that loads this ahead of its sandbox, in which no library could be opened. */
__attribute__((constructor)) static void load_lavapipe(void) {
  const char *path = getenv("PARITY_LAVAPIPE_LIBRARY");
  void *library = path ? dlopen(path, RTLD_NOW) : NULL;
  if (library) lavapipe_lookup = dlsym(library, "vk_icdGetInstanceProcAddr");
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
  void *function = lavapipe_lookup ? lavapipe_lookup(instance, name) : NULL;
  if (function && strcmp(name, "vkGetPhysicalDeviceProperties") == 0) {
    lavapipe_properties = function;
    return get_properties;
  }
  if (function && strstr(name, "vkGetPhysicalDeviceProperties2") == name) {
    lavapipe_properties2 = function;
    return get_properties2;
  }
  return function;
}
