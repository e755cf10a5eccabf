# Example Prometheus rules. An alert leads to its calls through `wiretape calls --failed` on that machine.
groups:
  - name: wiretape
    rules:
      - alert: LlmCallsFailing
        expr: |
          sum by (model, host) (increase(wiretape_calls_total{failed="yes"}[10m]))
            / sum by (model, host) (increase(wiretape_calls_total{failed!="neither"}[10m])) > 0.05
          and sum by (model, host) (increase(wiretape_calls_total{failed="yes"}[10m])) >= 3
        for: 5m
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.model }} are failing"
      - alert: LlmAnswersBreakingOff
        expr: sum by (instance, outcome) (increase(wiretape_calls_total{outcome=~"notice|incomplete|defective"}[10m])) >= 3
        annotations:
          summary: "Answers on {{ $labels.instance }} are ending as {{ $labels.outcome }}"
      - alert: LlmAnswersDegrading
        expr: increase(wiretape_warnings_total{warning=~"repetition|garbled_text|leaked_markup|missing_tool_call|hidden_token_limit"}[10m]) >= 3
        annotations:
          summary: "Answers on {{ $labels.instance }} have the warning {{ $labels.warning }}"
      - alert: LlmFirstTokenSlow
        expr: histogram_quantile(0.95, sum by (le, model) (rate(wiretape_first_token_seconds_bucket[10m]))) > 10
        for: 10m
        annotations:
          summary: "{{ $labels.model }} is slow to start answering"
      - alert: WiretapeNotRecording
        expr: wiretape_writable == 0 or increase(wiretape_lost_chunks_total[5m]) > 0
        for: 1m
        annotations:
          summary: "wiretape on {{ $labels.instance }} cannot store calls; traffic is unharmed"
      - alert: WiretapeNotGuarding
        expr: increase(wiretape_unguarded_calls_total[10m]) > 0
        annotations:
          summary: "The guard on {{ $labels.instance }} is letting responses pass without a verdict"
