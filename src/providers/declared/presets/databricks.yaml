# With the auth type set, no other variable shadows the token.
audience: databricks
valuePattern: '[-\w]+'
valueExample: a service principal's client ID, or "true" for the account's federation policy
env:
  DATABRICKS_HOST: "{url}"
  DATABRICKS_AUTH_TYPE: file-oidc
  DATABRICKS_OIDC_TOKEN_FILEPATH: "{tokenFile}"
  # The SDK for Python reads only this one before 0.103.
  DATABRICKS_OIDC_TOKEN_FILE: "{tokenFile}"
  DATABRICKS_CLIENT_ID: "{value}"
defaults: {value: ""}
