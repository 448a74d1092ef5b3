apiVersion: 1
providers:
  - name: qflock
    type: file
    options: {path: /dashboards}
