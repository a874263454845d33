// A stand-in for libnvidia-ml.so.1. It answers the calls that gpugate-probe
// makes from the "key=value" file that State.Write produces, read at nvmlInit.
// The types below have the memory layout of their namesakes in NVML.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  SUCCESS = 0,
  INVALID_ARGUMENT = 2,
  NOT_SUPPORTED = 3,
  NOT_FOUND = 6,
  DRIVER_NOT_LOADED = 9,
  GPU_IS_LOST = 15,
  VERSION_MISMATCH = 18,
  UNKNOWN = 999,
};
enum { MIG_SLOTS = 7, FABRIC_IN_PROGRESS = 2, FIELD_RECOVERY_ACTION = 230, VALUE_UNSIGNED_INT = 1 };

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } pci_info;
typedef struct { uint64_t total, free, used; } memory_info;
typedef struct { uint8_t cluster[16]; unsigned status, clique; uint8_t state; } fabric_info;
typedef struct { unsigned version; fabric_info v1; unsigned mask; uint8_t summary; } fabric_info_v3;
typedef struct { unsigned version; uint64_t counters[11]; unsigned exceeded; } sram_status;
typedef struct { unsigned id, scope; int64_t time, latency; unsigned type, result; uint64_t value; } field_value;

// A handle is the index of a GPU, moved clear of the low addresses that the Go
// runtime rejects as pointers.
typedef uintptr_t handle;
#define HANDLE_BASE 0x10000

static char state[1 << 17];

// text copies the value of a key, or "" if there is none. Index -1 is the node.
static void text(int gpu, const char *key, char *out, size_t size) {
  char needle[96];
  snprintf(needle, sizeof needle, "\n%d.%s=", gpu, key);
  const char *found = strstr(state, needle);
  const char *value = found ? found + strlen(needle) : "";
  snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
}

static uint64_t number(int gpu, const char *key) {
  char value[32];
  text(gpu, key, value, sizeof value);
  return strtoull(value, NULL, 10);
}

static void journal(const char *event) {
  char path[4096];
  text(-1, "journal", path, sizeof path);
  FILE *file = path[0] ? fopen(path, "a") : NULL;
  if (!file) return;
  fprintf(file, "%s %d\n", event, (int)getpid());
  fclose(file);
}

// enter begins every query of a GPU, and plays the faults that are set for it.
static int enter(int gpu, const char *call) {
  char hang[96];
  text(gpu, "hangIn", hang, sizeof hang);
  if (strcmp(hang, call) == 0) {
    journal("hang");
    for (;;) pause();
  }
  return (int)number(gpu, call);
}

// As on hardware, a lost GPU still tells its identity but fails live queries.
#define IDENTITY(device)                       \
  int gpu = (int)((device) - HANDLE_BASE);     \
  int fault = enter(gpu, __func__);            \
  if (fault) return fault
#define LIVE(device) \
  IDENTITY(device);  \
  if (number(gpu, "lost")) return GPU_IS_LOST

int nvmlInit_v2(void) {
  const char *path = getenv(STATE_ENV);
  FILE *file = path ? fopen(path, "r") : NULL;
  if (!file) return DRIVER_NOT_LOADED;
  size_t size = fread(state, 1, sizeof state - 1, file);
  fclose(file);
  if (size == sizeof state - 1) return UNKNOWN;
  state[size] = '\0';

  journal("init");
  if (number(-1, "crash")) abort();
  if (!number(-1, "loaded")) return DRIVER_NOT_LOADED;
  char module[80];
  text(-1, "version", module, sizeof module);
  if (strcmp(module, LIBRARY_VERSION) != 0) return VERSION_MISMATCH;
  return enter(-1, __func__);
}

// The text of an error lasts only until the next one or the shutdown, so a caller must copy it.
static char message[32];

int nvmlShutdown(void) {
  journal("shutdown");
  memset(message, '?', sizeof message - 1);
  return SUCCESS;
}

const char *nvmlErrorString(int result) {
  if (result == GPU_IS_LOST) return strcpy(message, "GPU is lost");
  snprintf(message, sizeof message, "error %d", result);
  return message;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  text(-1, "version", version, size);
  return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = number(-1, "count");
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device) {
  if (index >= number(-1, "count")) return INVALID_ARGUMENT;
  *device = HANDLE_BASE + index;
  return enter(index, __func__);
}

int nvmlDeviceGetName(handle device, char *name, unsigned size) {
  IDENTITY(device);
  text(gpu, "name", name, size);
  return SUCCESS;
}

int nvmlDeviceGetUUID(handle device, char *uuid, unsigned size) {
  IDENTITY(device);
  text(gpu, "uuid", uuid, size);
  return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(handle device, pci_info *pci) {
  IDENTITY(device);
  *pci = (pci_info){.bus = number(gpu, "bus")};
  snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(handle device, memory_info *memory) {
  LIVE(device);
  *memory = (memory_info){.total = number(gpu, "memory"), .free = number(gpu, "memory")};
  return SUCCESS;
}

// Without persistence mode, a GPU joins the fabric anew in each process.
static fabric_info query_fabric(int gpu) {
  static uint64_t queries[UINT8_MAX + 1];
  if (queries[(uint8_t)gpu]++ < number(gpu, "fabricJoinQueries")) return (fabric_info){.state = FABRIC_IN_PROGRESS};
  return (fabric_info){.state = number(gpu, "fabricState"), .status = number(gpu, "fabricStatus")};
}

int nvmlDeviceGetGpuFabricInfo(handle device, fabric_info *fabric) {
  LIVE(device);
  *fabric = query_fabric(gpu);
  return SUCCESS;
}

int nvmlDeviceGetGpuFabricInfoV(handle device, fabric_info_v3 *fabric) {
  LIVE(device);
  fabric->v1 = query_fabric(gpu);
  fabric->summary = number(gpu, "fabricHealth");
  return SUCCESS;
}

int nvmlDeviceGetMigMode(handle device, unsigned *current, unsigned *pending) {
  LIVE(device);
  *current = number(gpu, "migEnabled");
  *pending = *current ^ number(gpu, "migChangePending");
  return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(handle device, unsigned *count) {
  LIVE(device);
  *count = MIG_SLOTS;
  return SUCCESS;
}

// Instances fill the last slots, so that a reader must look past empty ones.
int nvmlDeviceGetMigDeviceHandleByIndex(handle device, unsigned slot, handle *instance) {
  LIVE(device);
  if (slot + number(gpu, "migInstances") < MIG_SLOTS) return NOT_FOUND;
  *instance = device;
  return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(handle device, int uncorrected, int aggregate, uint64_t *count) {
  LIVE(device);
  *count = uncorrected && !aggregate ? number(gpu, "eccErrors") : 0;
  return SUCCESS;
}

int nvmlDeviceGetSramEccErrorStatus(handle device, sram_status *status) {
  LIVE(device);
  status->exceeded = number(gpu, "sramExceeded");
  return SUCCESS;
}

int nvmlDeviceGetRemappedRows(handle device, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                              unsigned *failed) {
  LIVE(device);
  if (number(gpu, "migEnabled")) return NOT_SUPPORTED;
  *corrected = *uncorrected = 0;
  *pending = number(gpu, "remapPending");
  *failed = number(gpu, "remapFailed");
  return SUCCESS;
}

int nvmlDeviceGetRetiredPagesPendingStatus(handle device, unsigned *pending) {
  LIVE(device);
  *pending = number(gpu, "retirementPending");
  return SUCCESS;
}

int nvmlDeviceGetFieldValues(handle device, int count, field_value *fields) {
  LIVE(device);
  for (int i = 0; i < count; i++) {
    fields[i].type = VALUE_UNSIGNED_INT;
    fields[i].value = number(gpu, "recoveryAction");
    fields[i].result = fields[i].id == FIELD_RECOVERY_ACTION ? number(gpu, "recoveryResult") : NOT_SUPPORTED;
  }
  return SUCCESS;
}

int nvmlDeviceGetNvLinkState(handle device, unsigned link, unsigned *active) {
  LIVE(device);
  if (link >= number(gpu, "linksUp") + number(gpu, "linksDown")) return link ? INVALID_ARGUMENT : NOT_SUPPORTED;
  *active = link < number(gpu, "linksUp");
  return SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(handle device, uint64_t *reasons) {
  LIVE(device);
  *reasons = number(gpu, "clockEvents");
  return SUCCESS;
}

int nvmlDeviceGetPersistenceMode(handle device, unsigned *enabled) {
  LIVE(device);
  *enabled = !number(gpu, "persistenceOff");
  return SUCCESS;
}
