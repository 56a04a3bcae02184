// Tells each task which region it runs in.
//
// Each call runs on a fresh instance, so no memory needs freeing.

#include "hook.h"

bool exports_piton_hook_prestart_run(exports_piton_hook_prestart_borrow_task_t task,
                                     exports_piton_hook_prestart_error_t *error) {
    (void)task;
    // C has no JSON parser for `piton_hook_call_config`, so the value is fixed.
    hook_string_t name, value;
    hook_string_set(&name, "REGION");
    hook_string_set(&value, "eu-1");
    return piton_hook_task_env_set(&name, &value, error);
}
