apiVersion: v1
kind: Service
metadata:
  {{- include "podvisa.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "podvisa.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: {{ .Values.metricsPort }}, targetPort: metrics}
