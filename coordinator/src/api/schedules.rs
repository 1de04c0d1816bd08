//! The gRPC service of schedules and alerts.

use rowcall_proto::v1::schedules_server::Schedules;
use rowcall_proto::{status, v1};
use tonic::{Request, Response};

use super::Reply;
use crate::Coordinator;

pub(super) struct ScheduleService(pub Coordinator);

#[tonic::async_trait]
impl Schedules for ScheduleService {
    async fn list_schedules(&self, _: Request<v1::ListSchedulesRequest>) -> Reply<v1::ListSchedulesResponse> {
        Ok(Response::new(self.0.schedules().await.map_err(status)?.into()))
    }

    async fn list_deliveries(&self, request: Request<v1::ListDeliveriesRequest>) -> Reply<v1::ListDeliveriesResponse> {
        let deliveries = self.0.deliveries(&request.get_ref().job).await.map_err(status)?;
        Ok(Response::new(v1::ListDeliveriesResponse { deliveries: deliveries.into_iter().map(Into::into).collect() }))
    }
}
