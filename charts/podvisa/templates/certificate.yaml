{{- if eq .Values.tls.source "certManager" }}
{{- $name := include "podvisa.name" . }}
{{- if not .Values.tls.issuerRef }}
# A long-lived CA, so that renewing the leaf never changes caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podvisa.metadata" (list . "-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podvisa.metadata" (list . "-root") | nindent 2 }}
spec:
  isCA: true
  commonName: podvisa CA
  secretName: {{ $name }}-root
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podvisa.metadata" (list . "") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-root}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podvisa.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {{ .Values.tls.issuerRef | default (dict "name" $name) | toJson }}
{{- end }}
