//! Tells each task which region it runs in.

const std = @import("std");
const c = @cImport(@cInclude("hook.h"));

const Config = struct { region: []const u8 };

/// Each call runs on a fresh instance, so no memory needs freeing.
export fn exports_piton_hook_prestart_run(_: c.piton_hook_context_borrow_task_t, failure: *c.piton_hook_types_error_t) bool {
    var json: c.hook_string_t = undefined;
    c.piton_hook_call_config(&json);
    const config = std.json.parseFromSliceLeaky(Config, std.heap.c_allocator, json.ptr[0..json.len], .{}) catch {
        failure.tag = c.PITON_HOOK_TYPES_ERROR_FAILED;
        c.hook_string_dup(&failure.val.failed, "config.region must be text");
        return false;
    };
    var name = string("REGION");
    var value = string(config.region);
    return c.piton_hook_task_env_set(&name, &value, failure);
}

fn string(text: []const u8) c.hook_string_t {
    return .{ .ptr = @constCast(text.ptr), .len = text.len };
}
