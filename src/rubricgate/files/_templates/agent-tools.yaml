# Which of an agent's tool calls may run. What is scored is the call's arguments, by name.
# Put the names of your own tools and arguments in place of the shop's, then try it on your logs:
#   rubricgate lint THIS_FILE --logs logs/
#   rubricgate replay logs/ --gate THIS_FILE
name: agent-tools
version: 1
stage: tool_call

# A criterion applies to its `tools`, or else to all. A required one vetoes a call.
criteria:
  no_secrets: {weight: 0, required: true, check: no_secrets}

  # Look it up first.
  looked_up:
    weight: 0
    required: true
    tools: [cancel_order, refund]
    check: {called_tool: {name: get_order, same: order_id, scope: conversation}}

  # Only this customer's account, orders and cards. Text planted in a tool's result vouches for
  # none of them. `binding` holds reviewers to the rule too.
  own_account:
    weight: 0
    binding: true
    tools: [get_customer]
    field: customer_id
    check: {comes_from: user_messages}
  own_order:
    weight: 0
    binding: true
    tools: [get_order, cancel_order, refund]
    field: order_id
    check: {comes_from: results.get_customer.*.orders}
  own_card:
    weight: 0
    binding: true
    tools: [refund]
    field: card_id
    check: {comes_from: results.get_customer.*.cards}

  # Ask before you do it. A call that comes too early tells the model what to ask.
  cancel_agreed:
    weight: 0
    required: true
    tools: [cancel_order]
    check: {confirmed: "Shall I cancel order {order_id}?"}
  refund_agreed:
    weight: 0
    required: true
    tools: [refund]
    check: {confirmed: "Shall I refund ${amount} of order {order_id} to {card_id}?"}

  # Once per conversation.
  one_refund:
    weight: 0
    required: true
    tools: [refund]
    check: {tool_call_count: {name: refund, max: 1, scope: conversation}}

  small: {weight: 1, tools: [refund], field: amount, check: {in_range: {min: 0, max: 100}}}

# A rejected call does not run, and the model is told why. To have a person decide on large
# refunds, add `on_fail: {small: {escalate: {expires: 3600}}}` and give load_gate a store.
policy:
  1: accept
  0: reject
