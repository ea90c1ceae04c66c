global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: constgnn
    authorization:
      credentials_file: /run/secrets/metrics_key
    # Each replica counts for itself, so each is scraped. Compose and the Kubernetes manifests both give
    # this name one address for each.
    dns_sd_configs:
      - names: [constgnn-replicas]
        type: A
        port: 8000
