//! The four queries in differential-dataflow.
//!
//! Rows are filtered and narrowed before they are arranged. Sums travel as the difference, so an order's line items
//! collapse into one record, and `count_total` adds them up. Text is joined last.

use differential_dataflow::VecCollection;
use differential_dataflow::operators::count::CountTotal;

use super::rows::{Answer, Customer, Date, Decimal, Item, Nation, Order, Region, Supplier};

pub type Rows<'scope, T> = VecCollection<'scope, u64, T, i64>;

pub fn q3<'s>(
    customers: Rows<'s, Customer>,
    orders: Rows<'s, Order>,
    items: Rows<'s, Item>,
) -> Rows<'s, Answer> {
    const DAY: Date = Date(19950315);
    let customers = customers.flat_map(|it| (it.c_mktsegment == "BUILDING").then_some(it.c_custkey));
    let orders = orders
        .flat_map(|it| {
            (it.o_orderdate < DAY)
                .then_some((it.o_custkey, (it.o_orderkey, it.o_orderdate, it.o_shippriority)))
        })
        .join_core(customers.arrange_by_self(), |_, &(order, date, priority), ()| {
            Some((order, (date, priority)))
        });
    items
        .explode(|it| (it.l_shipdate > DAY).then(|| (it.l_orderkey, it.revenue())))
        .arrange_by_self()
        .join_core(orders.arrange_by_key(), |&order, (), &(date, priority)| Some((order, date, priority)))
        .count_total_core::<i64>()
        .map(|((l_orderkey, o_orderdate, o_shippriority), sum)| Answer::Q3 {
            l_orderkey,
            revenue: Decimal(sum),
            o_orderdate,
            o_shippriority,
        })
}

pub fn q5<'s>(
    regions: Rows<'s, Region>,
    nations: Rows<'s, Nation>,
    suppliers: Rows<'s, Supplier>,
    customers: Rows<'s, Customer>,
    orders: Rows<'s, Order>,
    items: Rows<'s, Item>,
) -> Rows<'s, Answer> {
    const YEAR: std::ops::Range<Date> = Date(19940101)..Date(19950101);
    let regions = regions.flat_map(|it| (it.r_name == "ASIA").then_some(it.r_regionkey));
    let nations = nations
        .map(|it| (it.n_regionkey, (it.n_nationkey, it.n_name)))
        .join_core(regions.arrange_by_self(), |_, nation, ()| Some(nation.clone()))
        .arrange_by_key();
    let customers = customers
        .map(|it| (it.c_nationkey, it.c_custkey))
        .join_core(nations.clone(), |&nation, &customer, _| Some((customer, nation)));
    let orders = orders
        .flat_map(|it| YEAR.contains(&it.o_orderdate).then_some((it.o_custkey, it.o_orderkey)))
        .join_map(customers, |_, &order, &nation| (order, nation));
    let suppliers = suppliers.map(|it| (it.s_suppkey, it.s_nationkey));
    items
        .explode(|it| Some(((it.l_orderkey, it.l_suppkey), it.revenue())))
        .join_map(orders, |_, &supplier, &nation| (supplier, nation))
        .arrange_by_self()
        .join_core(suppliers.arrange_by_self(), |&(_, nation), (), ()| Some(nation))
        .count_total_core::<i64>()
        .join_core(nations, |_, &sum, name| Some(Answer::Q5 { n_name: name.clone(), revenue: Decimal(sum) }))
}

pub fn q10<'s>(
    nations: Rows<'s, Nation>,
    customers: Rows<'s, Customer>,
    orders: Rows<'s, Order>,
    items: Rows<'s, Item>,
) -> Rows<'s, Answer> {
    const QUARTER: std::ops::Range<Date> = Date(19931001)..Date(19940101);
    let orders =
        orders.flat_map(|it| QUARTER.contains(&it.o_orderdate).then_some((it.o_orderkey, it.o_custkey)));
    let homes = customers
        .clone()
        .map(|it| (it.c_nationkey, it.c_custkey))
        .join_map(nations.map(|it| (it.n_nationkey, it.n_name)), |_, &customer, name| {
            (customer, name.clone())
        });
    let details =
        customers.map(|it| (it.c_custkey, (it.c_name, it.c_acctbal, it.c_address, it.c_phone, it.c_comment)));
    items
        .explode(|it| (it.l_returnflag == 'R').then(|| (it.l_orderkey, it.revenue())))
        .arrange_by_self()
        .join_core(orders.arrange_by_key(), |_, (), &customer| Some(customer))
        .count_total_core::<i64>()
        .join_map(homes, |&customer, &sum, nation| (customer, (sum, nation.clone())))
        .join_map(details, |&c_custkey, (sum, nation), details| {
            let (c_name, c_acctbal, c_address, c_phone, c_comment) = details.clone();
            let (revenue, n_name) = (Decimal(*sum), nation.clone());
            Answer::Q10 { c_custkey, c_name, revenue, c_acctbal, n_name, c_address, c_phone, c_comment }
        })
}

/// The subquery's sum is also the result's, so the line items are read once.
pub fn q18<'s>(
    customers: Rows<'s, Customer>,
    orders: Rows<'s, Order>,
    items: Rows<'s, Item>,
) -> Rows<'s, Answer> {
    let orders = orders.map(|it| (it.o_orderkey, (it.o_custkey, it.o_orderdate, it.o_totalprice)));
    items
        .explode(|it| Some((it.l_orderkey, it.l_quantity.0)))
        .count_total_core::<i64>()
        .filter(|&(_, sum)| sum > 300 * Decimal::ONE)
        .join_map(orders, |&order, &sum, &(customer, date, price)| (customer, (order, date, price, sum)))
        .join_map(customers.map(|it| (it.c_custkey, it.c_name)), |&c_custkey, order, name| {
            let &(o_orderkey, o_orderdate, o_totalprice, sum) = order;
            Answer::Q18 {
                c_name: name.clone(),
                c_custkey,
                o_orderkey,
                o_orderdate,
                o_totalprice,
                sum: Decimal(sum),
            }
        })
}
