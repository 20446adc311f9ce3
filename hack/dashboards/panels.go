package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

var dataSource = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

// board starts a dashboard with its data source and namespace variables.
func board(uid, title, about string) *dashboard.DashboardBuilder {
	return dashboard.NewDashboardBuilder(title).Uid(uid).Description(about).Tags([]string{"capi-scaledown"}).
		Time("now-6h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		Link(dashboard.NewDashboardLinkBuilder("Scale-down").Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{"capi-scaledown"}).IncludeVars(true).KeepTime(true)).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(variable("namespace", "Namespace", "capi_scaledown_evictions_total"))
}

// variable offers the values that a label has on the series. Grafana escapes those of a multi-value variable.
func variable(label, title, series string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(label).Label(title).Datasource(dataSource).
		Query(dashboard.StringOrMap{String: new("label_values(" + series + ", " + label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".*").
		Current(dashboard.VariableOption{Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: dashboard.StringOrArrayOfString{String: new("$__all")}})
}

// query expands the selectors @namespace, @cluster and @set to the dashboard's variables.
func query(expression string) *prometheus.DataqueryBuilder {
	const namespace = `namespace=~"$namespace"`
	const cluster = namespace + `, cluster_name=~"$cluster_name"`
	expand := strings.NewReplacer("@namespace", namespace, "@cluster", cluster, "@set", cluster+`, machineset=~"$machineset"`)
	return prometheus.NewDataqueryBuilder().Datasource(dataSource).RefId("A").Expr(expand.Replace(expression))
}

// number shows one current value, in red from bad upwards.
func number(title, about, unit, expression string, bad float64) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(about).Datasource(dataSource).Unit(unit).Span(4).Height(4).NoValue("0").
		GraphMode(common.BigValueGraphModeNone).ColorMode(common.BigValueColorModeBackground).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		Thresholds(dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).
			Steps([]dashboard.Threshold{{Color: "green"}, {Color: "red", Value: &bad}})).
		WithTarget(query(expression).Instant())
}

// list shows the current series as rows, each linked to its drill-down.
func list(title, about, column, unit, expression string) *table.PanelBuilder {
	const drillDown = "/d/" + machineSetUID + "?${datasource:queryparam}&${__url_time_range}" +
		"&var-namespace=${__data.fields.namespace}&var-cluster_name=${__data.fields.cluster_name}"
	return table.NewPanelBuilder().Title(title).Description(about).Datasource(dataSource).Unit(unit).Span(12).Height(7).NoValue("None").
		DataLinks([]cog.Builder[dashboard.DashboardLink]{dashboard.NewDashboardLinkBuilder("Open this Cluster").Url(drillDown)}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{
			"excludeByName": map[string]bool{"Time": true},
			"indexByName":   map[string]int{"namespace": 0, "cluster_name": 1, "machineset": 2, "reason": 3, "Value": 9},
			"renameByName":  map[string]string{"Value": column},
		}}).
		WithTarget(query(expression).Instant().Format(prometheus.PromQueryFormatTable))
}

func graph(title, about, unit, legend, expression string) *timeseries.PanelBuilder {
	return timeseries.NewPanelBuilder().Title(title).Description(about).Datasource(dataSource).Unit(unit).Span(8).Height(8).Min(0).FillOpacity(15).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		WithTarget(query(expression).Range().LegendFormat(legend))
}

// durations graphs the median and the 95th percentile of a histogram.
func durations(title, about, histogram, selector string) *timeseries.PanelBuilder {
	quantile := func(q string) string {
		return "histogram_quantile(" + q + ", sum by (le) (rate(capi_scaledown_" + histogram + "_bucket{" + selector + "}[$__rate_interval])))"
	}
	return graph(title, about, "s", "median", quantile("0.5")).
		DrawStyle(common.GraphDrawStylePoints). // Scale-downs are rare events.
		WithTarget(query(quantile("0.95")).RefId("B").Range().LegendFormat("95th percentile"))
}
