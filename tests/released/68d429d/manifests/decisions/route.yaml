version: 1
question: Which team?
options:
  - {id: billing, description: Charges}
  - {id: access, description: Signing in}
  - {id: shipping, description: Parcels}
  - {id: none, description: None of these, abstain: true}
cases: route.csv
max_error: 0.1
must_pass:
  - {state: billing by card, label: billing}
