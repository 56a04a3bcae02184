// Tells a task in CRASH_COUNT how often it has crashed in a row, so that it can start in a safe
// mode. Other hooks find the same in the resource `<hook>/<task>`: {"crashes":2,"code":139,"run":1}.
//
// Each call runs on a fresh instance, so no memory or handle needs freeing.

#include <stdio.h>

#include "hook.h"

#define FORMAT "{\"crashes\":%u,\"code\":%d,\"run\":%u}"

enum { MAX_KEY_BYTES = 512, MAX_VALUE_BYTES = 80 };

typedef piton_hook_context_borrow_task_t task_t;
typedef piton_hook_types_error_t hook_error_t;

typedef struct {
    unsigned crashes;
    int code;
    // Which of the task's runs ended last, counted from 1.
    unsigned run;
} history_t;

static hook_string_t key_of(task_t task) {
    hook_string_t hook, name, key;
    piton_hook_call_name(&hook);
    piton_hook_context_method_task_name(task, &name);
    char text[MAX_KEY_BYTES];
    snprintf(text, sizeof text, "%.*s/%.*s", (int)hook.len, hook.ptr, (int)name.len, name.ptr);
    hook_string_dup(&key, text);
    return key;
}

static bool load(task_t task, history_t *history, hook_error_t *error) {
    piton_hook_hook_resources_own_snapshot_t snapshot;
    piton_hook_hook_resources_option_entry_t entry;
    hook_string_t key = key_of(task);
    if (!piton_hook_hook_resources_read(&snapshot, error) ||
        !piton_hook_hook_resources_method_snapshot_get(
            piton_hook_hook_resources_borrow_snapshot(snapshot), &key, &entry, error)) {
        return false;
    }
    *history = (history_t){0};
    if (entry.is_some) {
        char text[MAX_VALUE_BYTES];
        snprintf(text, sizeof text, "%.*s", (int)entry.val.value.len, entry.val.value.ptr);
        sscanf(text, FORMAT, &history->crashes, &history->code, &history->run);
    }
    return true;
}

static bool save(task_t task, history_t history, hook_error_t *error) {
    char text[MAX_VALUE_BYTES];
    int length = snprintf(text, sizeof text, FORMAT, history.crashes, history.code, history.run);
    piton_hook_hook_resources_change_t change = {
        .key = key_of(task),
        .value = {.is_some = true, .val = {.ptr = (uint8_t *)text, .len = (size_t)length}},
    };
    piton_hook_hook_resources_list_change_t changes = {.ptr = &change, .len = 1};
    return piton_hook_hook_resources_commit(&changes, error);
}

bool exports_piton_hook_exited_run(task_t task, hook_error_t *error) {
    history_t history;
    if (!load(task, &history, error)) {
        return false;
    }
    // A point may be called twice for one exit, which must count once.
    unsigned run = piton_hook_context_method_task_restarts(task) + 1;
    piton_hook_context_own_exit_t owned;
    if (history.run == run || !piton_hook_context_method_task_last_exit(task, &owned)) {
        return true;
    }
    piton_hook_context_borrow_exit_t ended = piton_hook_context_borrow_exit(owned);
    int code = piton_hook_context_method_exit_code(ended);
    bool crashed = code != 0 && !piton_hook_context_method_exit_requested(ended);
    return save(task, (history_t){crashed ? history.crashes + 1 : 0, code, run}, error);
}

bool exports_piton_hook_prestart_run(task_t task, hook_error_t *error) {
    history_t history;
    if (!load(task, &history, error)) {
        return false;
    }
    char count[MAX_VALUE_BYTES];
    snprintf(count, sizeof count, "%u", history.crashes);
    hook_string_t name, value;
    hook_string_set(&name, "CRASH_COUNT");
    hook_string_set(&value, count);
    return piton_hook_task_env_set(&name, &value, error);
}
