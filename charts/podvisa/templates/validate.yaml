{{- /* What values.schema.json cannot say, since it depends on other keys. */}}
{{- $config := include "podvisa.sections" . | fromJson }}
{{- $eks := $config.aws.annotationPrefix | default "eks.amazonaws.com" | trim }}
{{- $prefixes := list "podvisa.dev" "iam.gke.io" "azure.workload.identity" $eks ($config.gcp.annotationPrefix | default "cloud.google.com" | trim) }}
{{- $google := or $config.gcp.pool $config.gcp.provider $config.gcp.fromMembership $config.gcp.pools }}
{{- range $at, $binding := $config.bindings }}
{{- range $key, $value := $binding.annotations }}
{{- $where := printf "config.bindings[%d].annotations.%s" $at $key }}
{{- if not (has (dir $key) $prefixes) }}
{{- fail (printf "%s: unknown annotation. The prefixes are %s" $where (join ", " $prefixes)) }}
{{- else if and (eq $key (print $eks "/role-arn")) (not (contains ":" (toString $value))) (not $config.aws.accountId) }}
{{- fail (printf "%s: a bare role name needs config.aws.accountId" $where) }}
{{- else if and (eq $key "podvisa.dev/gcp") (eq (toString $value | lower) "true") (not $google) (not (contains "/workload-identity-provider" (toJson $binding))) }}
{{- fail (printf "%s: Google is not configured. Set config.gcp.pool or config.gcp.provider" $where) }}
{{- end }}
{{- end }}
{{- end }}
