apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podvisa.metadata" (list . "") | nindent 2 }}
data:
  config.yaml: |
    {{- include "podvisa.config" . | nindent 4 }}
