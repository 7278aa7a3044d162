# yaml-language-server: $schema=../schemas/decision.json
# An example. A model wrote and labelled its cases, so they are no benchmark and not your traffic.
version: 1
question: Which team should handle this ticket?
options:
  - id: billing
    description: Charges, refunds and invoices
  - id: access
    description: Sign-in, passwords and account recovery
  - id: shipping
    description: Delivery and tracking of an order
  - id: technical
    description: Bugs, crashes and errors in the app or website
  - id: none
    description: None of these
    abstain: true
cases: route-ticket.csv
max_error: 0.15
min_coverage: 0.3
must_pass:
  - state: I was charged twice for my subscription this month.
    label: billing
  - state: I forgot my password and cannot sign in.
    label: access
