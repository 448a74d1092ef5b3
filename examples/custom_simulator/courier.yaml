env: courier:Courier
steps: 20000
gamma: 0.9
info_keys: [is_success]
actors: 0
