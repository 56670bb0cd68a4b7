{{- if and .Values.guard.enabled (include "podvisa.atLeast1.30" .) }}
{{- $aws := include "podvisa.guard.validation" (list . "!variables.lacksAws" "asks for an AWS identity and would start without it") }}
{{- $gcp := include "podvisa.guard.validation" (list . "!variables.lacksGcp" "asks for a Google identity and would start without it") }}
{{- $azure := include "podvisa.guard.validation" (list . "!variables.lacksAzure" "asks for an Azure identity and would start without it") }}
# Evaluated once for each ServiceAccount in the pod's namespace, so reviewed pods skip it by label.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podvisa.clusterMetadata" (list . "-guard") | nindent 2 }}
spec:
  {{- include "podvisa.guard.match" "operator: DoesNotExist" | nindent 2 }}
  paramKind: {apiVersion: v1, kind: ServiceAccount}
  matchConditions:
    - name: own-service-account
      expression: params != null && params.metadata.name == object.spec.?serviceAccountName.orValue('')
  variables:
    {{- include "podvisa.guard.variables" (dict "root" . "account" "dyn(params).metadata.?annotations.orValue({})") | nindent 4 }}
  validations:
    {{- list $aws $gcp $azure | join "\n" | nindent 4 }}
{{- $policies := list "-guard" "-guard-copy" }}
{{- if (include "podvisa.sections" . | fromJson).azure }}
{{- $policies = append $policies "-guard-pod" }}
---
# Azure is asked for by the pod alone, so this holds even for a ServiceAccount too new for the API server's cache.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podvisa.clusterMetadata" (list . "-guard-pod") | nindent 2 }}
spec:
  {{- include "podvisa.guard.match" "operator: DoesNotExist" | nindent 2 }}
  matchConditions:
    - name: not-a-mirror-pod
      expression: object.spec.?serviceAccountName.orValue('') != ''
    # A record is judged against the ServiceAccount, which may override a binding.
    - name: no-record
      expression: "!('podvisa.dev/identity' in object.metadata.?annotations.orValue({}))"
  variables:
    {{- include "podvisa.guard.variables" (dict "root" . "account" "{}") | nindent 4 }}
  validations:
    {{- $azure | nindent 4 }}
{{- end }}
---
# managedFields lists the label only if the client sent it, and podvisa takes that entry out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podvisa.clusterMetadata" (list . "-guard-copy") | nindent 2 }}
spec:
  {{- include "podvisa.guard.match" "operator: In, values: [\"true\"]" | nindent 2 }}
  validations:
    {{- $unseen := "dyn(object.metadata).?managedFields.orValue([]).exists(m, m.?fieldsV1[?'f:metadata'][?'f:labels'][?'f:podvisa.dev/injected'].hasValue())" }}
    {{- $copied := printf "!(%s && 'podvisa.dev/identity' in object.metadata.?annotations.orValue({}))" $unseen }}
    {{- include "podvisa.guard.validation" (list . $copied "is a copy of an injected pod and may hold an old identity") | nindent 4 }}
{{- $exempt := .Values.guard.exemptNamespaces }}
{{- $boot := list "kube-system" .Release.Namespace | uniq }}
{{- $denies := eq .Values.guard.mode "deny" }}
{{- range $policy := $policies }}
{{- range $action := ternary (list "Deny" "Warn") (list "Warn") $denies }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podvisa.clusterMetadata" (list $ (printf "%s-%s" $policy (lower $action))) | nindent 2 }}
spec:
  policyName: {{ include "podvisa.name" $ }}{{ $policy }}
  validationActions: [{{ $action }}]
  {{- if eq $policy "-guard" }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
  {{- if or $denies $exempt }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        {{- if $denies }}
        - {key: kubernetes.io/metadata.name, operator: {{ ternary "NotIn" "In" (eq $action "Deny") }}, values: {{ toJson $boot }}}
        {{- end }}
        {{- if $exempt }}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $exempt }}}
        {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
