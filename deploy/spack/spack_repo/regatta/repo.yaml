repo:
  namespace: regatta
  api: v2.0
