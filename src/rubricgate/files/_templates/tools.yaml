# A tool call that may run. What is scored is the call's arguments, by name.
# Use the gate as @gate.before on a function, or in a framework's hook with stage="tool_call".
name: tool-call
version: 1

# The weights sum to 1. A required criterion vetoes a call, whatever its score.
criteria:
  no_secrets: {weight: 0, required: true, check: no_secrets}
  filled_in: {weight: 0, required: true, check: no_placeholders}
  # Name your tool's own arguments here. The "?" lets a call that has no such argument pass.
  within_limit: {weight: 1, field: "amount?", check: {in_range: {min: 0, max: 100}}}

# To have a person approve the other calls, write `0: escalate` and give load_gate a store.
policy:
  1: accept
  0: reject
