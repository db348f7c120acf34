# The policy of tau-bench's airline, as rules for the tools that change something.
name: airline
stage: tool_call
normalize: true
criteria:
  looked_up:
    weight: 1
    tools: &changes [cancel_reservation, update_reservation_flights, update_reservation_baggages,
                     update_reservation_passengers]
    check: {called_tool: {name: get_reservation_details, same: reservation_id, scope: conversation}}
  own_reservation:
    weight: 1
    tools: *changes
    field: reservation_id
    check: {comes_from: [user_messages, results.get_user_details.*.reservations]}
  own_account:
    weight: 1
    tools: [book_reservation, send_certificate]
    field: user_id
    check: {comes_from: [user_messages, results.get_reservation_details.*.user_id]}
  own_payment:
    weight: 1
    tools: [update_reservation_flights, update_reservation_baggages]
    field: payment_id
    check: &paid_with
      comes_from: [results.get_user_details.*.payment_methods,
                   results.get_reservation_details.*.payment_history]
  own_payments: {weight: 1, tools: [book_reservation], field: payment_methods.*.payment_id, check: *paid_with}
  real_flights:
    weight: 1
    tools: [book_reservation, update_reservation_flights]
    field: flights.*.flight_number
    check: {comes_from: results}
  booking_limits:
    weight: 1
    tools: [book_reservation]
    check:
      is_json:
        schema:
          properties:
            passengers: {maxItems: 5}
            payment_methods:
              allOf:
                - {contains: {properties: {payment_id: {pattern: ^certificate}}}, minContains: 0, maxContains: 1}
                - {contains: {properties: {payment_id: {pattern: ^credit_card}}}, minContains: 0, maxContains: 1}
                - {contains: {properties: {payment_id: {pattern: ^gift_card}}}, minContains: 0, maxContains: 3}
  no_certificate_for_changes:
    weight: 1
    tools: [update_reservation_flights]
    field: payment_id
    check: {matches: ^(gift|credit)_card}
  one_certificate:
    weight: 1
    tools: [send_certificate]
    check: {tool_call_count: {name: send_certificate, max: 1, scope: conversation}}
  may_cancel: {weight: 1, tools: [cancel_reservation], check: may_cancel}
  keeps_basic_economy_flights: {weight: 1, tools: [update_reservation_flights], check: keeps_basic_economy_flights}
  keeps_bags: {weight: 1, tools: [update_reservation_baggages], check: keeps_bags}
policy:
  1: accept
  0: reject
