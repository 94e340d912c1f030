//! Orders of about 100 bytes and their customers, and the join that they should make.

const CUSTOMERS: usize = 100_000;
const CITIES: [&str; 5] = ["Oslo", "Lima", "Nairobi", "Osaka", "Toronto"];
const STATUSES: [&str; 2] = ["placed", "shipped"];
/// A stage of changes touches one row in this many.
const CHANGED_ONE_IN: usize = 5;

/// A key and its value.
pub type Record = (String, String);

struct Order {
    customer: usize,
    cents: u32,
    status: usize,
}

pub struct Shop {
    orders: Vec<Order>,
    is_renamed: Vec<bool>,
}

impl Shop {
    pub fn new(orders: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let order =
            |_| Order { customer: random.usize(..CUSTOMERS), cents: random.u32(100..100_000), status: 0 };
        Self { orders: (0..orders).map(order).collect(), is_renamed: vec![false; CUSTOMERS] }
    }

    pub fn orders(&self) -> Vec<Record> {
        (0..self.orders.len()).map(|id| self.order(id)).collect()
    }

    pub fn customers(&self) -> Vec<Record> {
        (0..CUSTOMERS).map(|id| self.customer(id)).collect()
    }

    /// Moves some orders on to their next status, and gives their new records.
    pub fn advance_orders(&mut self) -> Vec<Record> {
        let ids = choose(self.orders.len());
        ids.iter().for_each(|&id| self.orders[id].status += 1);
        ids.into_iter().map(|id| self.order(id)).collect()
    }

    /// Renames some customers, and gives their new records.
    pub fn rename_customers(&mut self) -> Vec<Record> {
        let ids = choose(CUSTOMERS);
        ids.iter().for_each(|&id| self.is_renamed[id] = true);
        ids.into_iter().map(|id| self.customer(id)).collect()
    }

    /// The join's row for each order.
    pub fn joined(&self) -> Vec<String> {
        let row = |(id, order): (usize, &Order)| {
            format!("{{{},{}}}", self.order_fields(id), self.customer_fields(order.customer))
        };
        self.orders.iter().enumerate().map(row).collect()
    }

    fn order(&self, id: usize) -> Record {
        (id.to_string(), format!("{{{}}}", self.order_fields(id)))
    }

    fn customer(&self, id: usize) -> Record {
        (id.to_string(), format!(r#"{{"id":{id},{}}}"#, self.customer_fields(id)))
    }

    fn order_fields(&self, id: usize) -> String {
        let Order { customer, cents, status } = self.orders[id];
        let (status, product, placed) = (STATUSES[status], cents % 5000, 1_700_000_000 + id);
        format!(
            r#""id":{id},"customer":{customer},"cents":{cents},"status":"{status}","product":"sku-{product:04}","placed":{placed}"#
        )
    }

    fn customer_fields(&self, id: usize) -> String {
        let title = if self.is_renamed[id] { "Patron" } else { "Customer" };
        format!(r#""name":"{title} {id}","city":"{}""#, CITIES[id % CITIES.len()])
    }
}

/// The ids to change among `count`, in random order.
fn choose(count: usize) -> Vec<usize> {
    let mut ids = Vec::from_iter(0..count);
    fastrand::Rng::with_seed(2).shuffle(&mut ids);
    ids.truncate(count / CHANGED_ONE_IN);
    ids
}
