/* The custom operator that runs our loops on ONNX Runtime's threads.
 *
 * It needs no header of the runtime: OrtApi is a table of functions that only grows, so the few in use are called by
 * their positions. One build so serves every release from 1.17 on.
 */
#include <stdint.h>
#include <stdlib.h>

#define API_VERSION 17
#define INVALID_ARGUMENT 2
#define API(position, ...) ((void *(*)(__VA_ARGS__))api[position])
#define CREATE_STATUS API(0, int, const char *)
#define CREATE_DOMAIN API(26, const char *, void **)
#define ADD_TO_DOMAIN API(27, void *, const void *)
#define ADD_DOMAIN API(28, void *, void *)
#define GET_DATA API(51, void *, void **)
#define GET_SIZE API(64, void *, size_t *)
#define GET_SHAPE API(65, void *, void **)
#define GET_INPUT API(90, void *, size_t, void **)
#define GET_OUTPUT API(91, void *, size_t, const int64_t *, size_t, void **)
#define RELEASE_SHAPE API(99, void *)
#define GET_INTS API(163, void *, const char *, int64_t *, size_t *)
#define PARALLEL_FOR API(274, void *, void (*)(void *, size_t), size_t, size_t, void *)
#define TRY(call) do { void *status = (call); if (status) return status; } while (0)

/* Computes one tile. It gets the start of each stream, and the tile's place along the grid's last two axes. */
typedef void Loop(void *const *streams, const int64_t *numbers, const int64_t *place);
extern Loop *const LOOPS[];

/* A node's attribute `call`, as `calls.py` writes it. `rest` holds, in this order:
 *   the size of each axis of the grid,
 *   the loop's numbers,
 *   for each stream its tensor, its first byte, and its stride in bytes along each axis of the grid,
 *   the number of elements of each input,
 *   for each output its rank and its sizes. */
typedef struct { int64_t loop, inputs, outputs, axes, streams, numbers, tiles, tiles_in_task, rest[]; } Call;
typedef struct { const Call *call; void *const *tensors; } Run;

static void *const *api;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void run_tile(const Call *call, void *const *tensors, const int64_t *place) {
  const int64_t *numbers = call->rest + call->axes;
  const int64_t *stream = numbers + call->numbers;
  void *starts[call->streams];
  for (int64_t i = 0; i < call->streams; i++, stream += 2 + call->axes) {
    int64_t offset = stream[1];
    for (int64_t axis = 0; axis < call->axes; axis++) offset += place[axis] * stream[2 + axis];
    starts[i] = (char *)tensors[stream[0]] + offset;
  }
  LOOPS[call->loop](starts, numbers, place + call->axes - 2);
}

static void run_task(void *argument, size_t task) {
  const Run *run = argument;
  const Call *call = run->call;
  int64_t first = task * call->tiles_in_task;
  int64_t place[call->axes];
  for (int64_t axis = call->axes - 1, rest = first; axis >= 0; rest /= call->rest[axis--]) {
    place[axis] = rest % call->rest[axis];
  }
  for (int64_t count = least(call->tiles_in_task, call->tiles - first); count > 0; count--) {
    run_tile(call, run->tensors, place);
    for (int64_t axis = call->axes - 1; axis >= 0 && ++place[axis] == call->rest[axis]; axis--) place[axis] = 0;
  }
}

/* The shape behind a custom operator of the model is only known from a probe, and a loop must never overrun. */
static void *check_size(void *value, int64_t expected) {
  void *shape;
  size_t size = 0;
  TRY(GET_SHAPE(value, &shape));
  void *failure = GET_SIZE(shape, &size);
  RELEASE_SHAPE(shape);
  TRY(failure);
  return (int64_t)size == expected ? NULL : CREATE_STATUS(INVALID_ARGUMENT, "the size of an input depends on the data");
}

static void *compute(void *kernel, void *context) {
  const Call *call = kernel;
  const int64_t *sizes = call->rest + call->axes + call->numbers + call->streams * (2 + call->axes);
  const int64_t *shape = sizes + call->inputs;
  void *tensors[call->inputs + call->outputs], *value;
  for (int64_t i = 0; i < call->inputs; i++) {
    TRY(GET_INPUT(context, i, &value));
    TRY(check_size(value, sizes[i]));
    TRY(GET_DATA(value, &tensors[i]));
  }
  for (int64_t i = 0; i < call->outputs; i++, shape += 1 + shape[0]) {
    TRY(GET_OUTPUT(context, i, shape + 1, shape[0], &value));
    TRY(GET_DATA(value, &tensors[call->inputs + i]));
  }
  Run run = {call, tensors};
  size_t tasks = (call->tiles + call->tiles_in_task - 1) / call->tiles_in_task;
  if (tasks > 1) return PARALLEL_FOR(context, run_task, tasks, 0, &run);
  run_task(&run, 0);
  return NULL;
}

static void *create(const void *operator, const void *same_api, void *info, void **kernel) {
  size_t count = 0;
  TRY(GET_INTS(info, "call", NULL, &count));
  *kernel = malloc(count * sizeof(int64_t));
  return GET_INTS(info, "call", *kernel, &count);
}

static const char *name(const void *operator) { return "Tiles"; }
static const char *on_the_cpu(const void *operator) { return NULL; }
static int any_type(const void *operator, size_t index) { return 0; }
static int float_type(const void *operator, size_t index) { return 1; }
static int variadic(const void *operator, size_t index) { return 2; }
static int default_memory(const void *operator, size_t index) { return 0; }
static size_t one_list(const void *operator) { return 1; }
static int one(const void *operator) { return 1; }
static int zero(const void *operator) { return 0; }

/* OrtCustomOp. */
static const struct { uint32_t version; void *functions[26]; } OPERATOR = {API_VERSION, {
  NULL, name, on_the_cpu,
  any_type, one_list,   /* inputs */
  float_type, one_list, /* outputs */
  NULL, free,
  variadic, variadic, default_memory,
  one, zero,            /* at least one input, and they may differ in type */
  one, one,
  create, compute,
}};

typedef struct { void *const *(*get_api)(uint32_t version); } ApiBase;

void *RegisterCustomOps(void *options, const ApiBase *base) {
  static void *domain;
  api = base->get_api(API_VERSION);
  if (!domain) {
    TRY(CREATE_DOMAIN(DOMAIN, &domain));
    TRY(ADD_TO_DOMAIN(domain, &OPERATOR));
  }
  return ADD_DOMAIN(options, domain);
}
